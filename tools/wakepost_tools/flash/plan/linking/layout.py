"""Which of the firmware's modules are linked together, and which of its code is in overlays.

This affects only the heap that a wake needs. A module that is not named here keeps its name, and stays loaded.
"""

# Each unit is one module on the board: these, and all that they import at their top and no earlier unit holds.
# A unit is read into one block of heap before it is loaded, so those that load late are small.
UNITS = {
    "wp_wake": ("cycle", "hw.blocking", "hw.host", "hw.link"),
    "wp_wifi": ("hw.radio.wifi",),
    "wp_cellular": ("hw.radio.cellular",),
    "wp_mqtt": ("mqtt.client",),
    "wp_report": ("reporting.online",),
    "wp_announce": ("reporting.announcements",),
    # `Board.unload_overlays` drops the modules whose names start like these, so they must keep no state.
    "wpo_psk": ("hw.psk",),
    "wpo_tls": ("hw.tls_context",),
    "wpo_scan": ("hw.radio.wifi_scan",),
    "wpo_alarms": ("sensing.alarms",),
    "wpo_changes": ("sensing.changes",),
    "wpo_config": ("config",),
    "wpo_offsets": ("storage.seq_offsets",),
    "wpo_state": ("reporting.state",),
    "wpo_disk": ("hw.disk",),
    "wpo_describe": ("update.description",),
    "wpo_update": ("update.exchange",),
    "wpo_trial": ("update.trial",),
    "wpo_install": ("update.install",),
}

# A bundle holds the unit of the one radio that its settings use, and the overlays that only that unit loads.
RADIO_UNITS = ("wp_wifi", "wp_cellular", "wpo_join", "wpo_scan")

# Functions that move from their unit to an overlay, as patterns for `module.function` or `Class.method`.
# One that makes a lambda which outlives it would keep its whole overlay loaded.
# Code that saves readings or handles a failure stays in its unit, since it must run when the heap is exhausted.
OVERLAYS = {
    "wpo_json": "payload.number payload.encode payload.members payload._escape",
    "wpo_load": "sensors.fields sensors.label Host.load Host.build host._exists host._add_to_path",
    "wpo_times": "state.diagnostics state.phases_ms",
    "wpo_sample": (
        "Settings.__init__ Host.__init__ Device.__init__ RtcState.__init__ Backlog.__init__ "
        "FlashState.__init__ FlashState.set_overrides Sampler.__init__ Sampler.run_due Sampler.sample "
        "Sampler.read_battery sensors.* Schedule.advance schedule._next_time Store.add Store.next_seq Backlog.add"
    ),
    "wpo_join": "Wifi.join Wifi._join_* Wifi._set_addresses Wifi._wait_for_address Wifi._remember",
    "wpo_open": "Tcp.dial Link.open Link.resolve Link._look_up Link._dial Link._tls_context",
    "wpo_init": "Client.__init__ Client.connect Session.__init__ Report.__init__ Outbox.__init__",
    "wpo_rare": (
        "Link.network_time_ms Client._deliver Session.record_command Session.save Session._load Session.restart_qos_2 "
        "Sampler.on_new_thresholds Store.skip_seqs Report._receive Report._exchange_update Host.disk"
    ),
}

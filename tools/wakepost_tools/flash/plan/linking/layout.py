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
    "wpo_losses": ("storage.losses",),
    "wpo_recover": ("recovery",),
    "wpo_session": ("reporting.session_file",),
    "wpo_disk": ("hw.disk",),
    "wpo_describe": ("update.description",),
    "wpo_download": ("update.download",),
    "wpo_status": ("update.status",),
    "wpo_trial": ("update.trial",),
    "wpo_bundle": ("update.new_bundle",),
    "wpo_install": ("update.install",),
}

# The order in which a routine wake loads its code. A bundle keeps it, since each seek costs littlefs several reads.
LOAD_ORDER = (
    "wakepost_node/__init__ wakepost_node/hw/esp32 wp_wake wakepost_node/hw/pins wpo_start wpo_json wp_wifi "
    "wp_cellular wpo_sample wpo_load wp_report wp_mqtt wpo_join wpo_init wpo_open wpo_psk wpo_send wpo_encode "
    "wpo_connack"
)

# A bundle holds the unit of the one radio that its settings use, and the overlays that only that unit loads.
RADIO_UNITS = ("wp_wifi", "wp_cellular", "wpo_join", "wpo_scan")

# Functions that move from their unit to an overlay, as patterns for `module.function` or `Class.method`.
# One that makes a lambda which outlives it would keep its whole overlay loaded.
# Code that saves readings or handles a failure stays in its unit, since it must run when the heap is exhausted.
OVERLAYS = {
    "wpo_json": "payload.number payload.encode payload.members payload._escape",
    "wpo_load": "sensors.fields sensors.label Host.load Host.build host._exists host._add_to_path",
    "wpo_offer": "download._take_offer download._accept download.fail",
    "wpo_pending": "Announcements.queue Announcements._publish_state",
    "wpo_public": (
        "description._own_first_line description.public_settings description.short_digest Report._describe"
    ),
    "wpo_times": "state.diagnostics state.phases_ms Backlog.count",
    "wpo_start": (
        "Settings.__init__ Host.__init__ Device.__init__ RtcState.__init__ Backlog.__init__ "
        "FlashState.__init__ FlashState.set_overrides Sampler.__init__"
    ),
    "wpo_sample": (
        "Sampler.run_due Sampler.sample Sampler.read_battery Sampler._check_changes sensors.read_all sensors._read "
        "sensors.calibrate sensors._size sensors.read_battery Schedule.advance schedule._next_time Store.add "
        "Store.next_seq Backlog.add Backoff.may_connect"
    ),
    "wpo_join": "Wifi.join Wifi._join_* Wifi._set_addresses Wifi._wait_for_address Wifi._remember",
    "wpo_init": (
        "Client.__init__ Session.__init__ Report.__init__ Outbox.__init__ online._old_network_error Backlog.rewind"
    ),
    "wpo_open": (
        "Tcp.dial Link.open Link.resolve Link._look_up Link._dial Link._tls_context Report._connect Client.connect"
    ),
    "wpo_send": (
        "Outbox.* outbox._seq_offset clock.correct_time Backlog.take Backlog.is_damaged Backlog.release "
        "Session.maximum_qos Sampler.take_report_due Report._take_results"
    ),
    "wpo_encode": (
        "Client._encode Client._alias Client._put_word client._with_length Client._acked Client._finish "
        "Client.publish Client.subscribe Client._request Client._find"
    ),
    "wpo_connack": (
        "Report._on_connack Client._on_connack clock.synchronise Report._on_idle Report._disconnect "
        "Client.disconnect Session.has_unsent"
    ),
    "wpo_clock": "Link.network_time_ms RtcState.shift_times",
    "wpo_rare": (
        "Session.record_command Session.save Session._load Session.restart_qos_2 Session.has_executed "
        "Session._note_if_idle Client.unsubscribe"
    ),
    "wpo_reset": (
        "sensors.record_reset Sampler.on_new_thresholds Store.skip_seqs Store.recount Backlog.reset "
        "RtcState.forget_* RtcState.distrust_session"
    ),
}

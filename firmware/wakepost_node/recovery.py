"""Handles a power cut, a reset, new settings, the `reboot` command and Ctrl-C. A routine wake does not load it."""

from wakepost_node import const
from wakepost_node.device import Device
from wakepost_node.sensing import sensors
from wakepost_node.storage import seq_offsets
from wakepost_node.storage.rtc_state import PENDING_ALL

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.board import Board
    from wakepost_node.storage.backlog import Backlog
    from wakepost_node.storage.store import Store

_MAX_START_JITTER_MS = const(120000)


def recover(device: Device) -> bool:
    """Returns whether this wake may go on to sample and report. If not, the board sleeps first."""
    board, store, schedule = device.board, device.store, device.schedule
    reflashed = store.flash_state.fingerprint != board.settings.fingerprint
    if "install" in store.rtc.extra and not (store.rtc.awake or reflashed):
        store.rtc.begin_wake()
        _install_update(device, True)
        device.backoff.retry_after(1000)
        return False
    store.rtc.extra.pop("install", None)  # after a reset, the gateway asks for it again
    if store.flash_state.fingerprint == 0 and not (store.rtc.awake or store.rtc.lost):
        store.rtc.mark_pending(PENDING_ALL)  # an update or a rollback, across which `seq` simply goes on
    else:
        _reload_from_flash(store)
        if reflashed or store.rtc.lost:
            seq_offsets.renew(store)
    if reflashed:
        _adopt_settings(device)
    store.flash_state.save()
    store.telemetry.spill()
    _restore_outputs(board, store)
    if reflashed:
        return True
    if store.rtc.lost:
        # A random delay, so that a fleet which lost power together does not reconnect all at once.
        jitter_ms = board.random(min(schedule.interval_s() * 1000, _MAX_START_JITTER_MS))
        now_ms = board.time_ms()
        schedule.move_to(now_ms + jitter_ms % (schedule.sample_s() * 1000), now_ms + jitter_ms)
    else:
        sensors.record_reset(store.rtc, board.time_ms())
        device.backoff.on_failure("the last wake ended in a reset")
    return False


def reboot(device: Device) -> None:
    """Installs an update, if one is ready.

    Deep sleep is already a reboot, so the rest only clears what can be learnt again, and wakes in a second.
    """
    rtc = device.store.rtc
    if "install" in rtc.extra:
        _install_update(device, False)
    rtc.forget_link_hint()
    rtc.mark_pending(PENDING_ALL)
    sensors.forget_hangs(rtc)
    device.store.set_error("notes", None)
    device.backoff.retry_after(1000)


def prepare_for_repl(board: "Board") -> None:
    """After Ctrl-C. Saves to flash, since the developer may clear RTC memory, and makes the next boot report."""
    device = Device(board)
    store = device.store
    _reload_from_flash(store)
    store.flash_state.fingerprint = None
    store.flash_state.save()
    if not store.rtc.lost:
        store.telemetry.spill()
        device.sampler.count_pulses()
        store.rtc.end_wake()


def _install_update(device: Device, has_whole_heap: bool) -> None:
    """If the heap is too full after a report, the next wake tries again before it loads any more code."""
    device.sampler.count_pulses()  # an update may change the order of the inputs
    board, extra = device.board, device.store.rtc.extra
    board.unload_overlays()
    try:
        _install(device, extra["install"])
    except Exception as error:
        board.unload_overlays()
        if isinstance(error, MemoryError) and not has_whole_heap:
            return
        from wakepost_node.update.download import fail

        fail(board.disk(), error)
    del extra["install"]
    board.unload_overlays()


def _install(device: Device, working_network: int) -> None:
    """A function of its own, so that nothing refers to the code once it has ended."""
    from wakepost_node.update.install import install

    install(device.board, device.store, working_network)


def _reload_from_flash(store: "Store") -> None:
    """RTC memory is lost or may be out of date, so flash decides `seq` and what the backlogs hold."""
    rtc, flash_state = store.rtc, store.flash_state
    released = (store.files.load("session") or {}).get("released", (0, 0, 0))
    last_seq = flash_state.seq_offsets[-1][0]
    store.skip_seqs(last_seq)  # first, since a recount saves the counter with each backlog's count
    for backlog in store.backlogs:
        # Firmware 0.1.0 does not update the count of what waits.
        expected, after_seq, until_seq = (
            (0, 0, 0) if flash_state.from_first_release else _load_waiting(store, backlog)
        )
        released_seq = max(rtc.released[backlog.index], released[backlog.index], after_seq)
        last_seq = max(last_seq, store.recount(backlog, expected, after_seq, until_seq, released_seq))
    store.skip_seqs(last_seq)
    if rtc.lost:
        rtc.forget_clock()
    rtc.distrust_session()


def _load_waiting(store: "Store", backlog: "Backlog") -> tuple[int, int, int]:
    """How many records the backlog should hold, after which `seq`, and up to which."""
    for name in backlog.waiting_names():
        if waiting := store.files.load(name):
            return waiting[0], waiting[1], waiting[2]
        if store.files.read(name):
            store.on_damage(name)
    return 0, 0, 0


def _adopt_settings(device: Device) -> None:
    """Clears what was learnt under the previous settings."""
    from wakepost_node.sensing.units import threshold_fields

    board, rtc, flash_state = device.board, device.store.rtc, device.store.flash_state
    rtc.forget_broker_limits()
    rtc.forget_link_hint()
    device.schedule.move_to(0, 0)
    device.backoff.clear_rejection()
    device.backoff.reset()
    sensors.forget_hangs(rtc)
    device.sampler.on_new_thresholds()
    fields = threshold_fields(board)
    flash_state.alarms = {field: level for field, level in flash_state.alarms.items() if field in fields}
    flash_state.errors = {}
    if flash_state.was_damaged and flash_state.fingerprint is None:
        flash_state.errors["notes"] = "both copies were damaged, so totals and outputs start again"
    if flash_state.fingerprint != 0:  # an update comes from the gateway, and leaves the device with it
        flash_state.broker_is_gateway = False
    flash_state.fingerprint = 0 if board.on_trial else board.settings.fingerprint
    if board.build():
        flash_state.revision = 1 + board.random(1 << 29)


def _restore_outputs(board: "Board", store: "Store") -> None:
    for name, pin in board.settings.outputs.items():
        try:
            board.pins.write(pin, int(store.flash_state.outputs.get(name, False)))
        except (OSError, ValueError) as error:
            store.set_error(name, str(error))

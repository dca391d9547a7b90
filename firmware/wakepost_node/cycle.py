"""One wake: recover if necessary, sample, report if a report is due, and return how long to sleep.

Deep sleep is a reboot, so each wake spends time and heap on every module that it loads. That is why, here
and elsewhere, code that most wakes do not need is imported inside the function that uses it.
"""

from wakepost_node import const
from wakepost_node.device import Device
from wakepost_node.payload import describe

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.board import Board

_FLAT_BATTERY_SLEEP_MS = const(3600000)


async def wake(board: "Board") -> int:
    """Returns the milliseconds to sleep. Raises only if flash fails while the stored state is being loaded."""
    device = Device(board)
    store, schedule, sampler, backoff = device.store, device.schedule, device.sampler, device.backoff
    rtc = store.rtc
    ready = True
    changed = store.flash_state.fingerprint != board.settings.fingerprint or "install" in rtc.extra
    if rtc.awake or rtc.lost or changed:
        board.unload_overlays()
        from wakepost_node.recovery import recover

        ready = recover(device)
        del recover  # or its code would stay in the heap
        board.unload_overlays()
    rtc.begin_wake()
    try:
        sampler.read_battery()
        if ready and not sampler.battery_is_flat:
            backoff.clamp()
            await sampler.run_due()
            if backoff.may_connect(sampler.urgent, sampler.report_due or sampler.moved):
                sampled_ms = board.ticks_ms()
                board.unload_overlays()
                from wakepost_node.reporting.online import go_online

                reboot_requested = await go_online(board, store, schedule, sampler, backoff, sampled_ms)
                if reboot_requested:
                    board.unload_overlays()
                    from wakepost_node.recovery import reboot

                    reboot(device)
        if sampler.battery_is_flat:  # the radio's peak current would reset the board, again and again
            store.log_error("the battery is flat")
            store.telemetry.spill()
            rtc.end_wake()
            return _FLAT_BATTERY_SLEEP_MS
        if sampler.poll_inputs():  # a contact changed while the radio was on
            schedule.move_to(0, 0)
    except Exception as error:
        backoff.on_failure(describe(error))
        # Work that is still overdue would wake the board at once, to fail again.
        if min(rtc.sample_at, rtc.report_at) <= board.time_ms():
            schedule.move_to(rtc.retry_at, rtc.retry_at)
    now_ms = board.time_ms()
    schedule.clamp(now_ms)
    backoff.clamp()
    try:
        sampler.save_readings()
    except OSError as error:
        store.log_error(describe(error))
    rtc.end_wake()
    return max(min(rtc.sample_at, rtc.report_at, rtc.retry_at or rtc.report_at) - now_ms, 1)

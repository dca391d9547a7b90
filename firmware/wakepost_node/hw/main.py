"""The board's `/main.py`. Whatever happens it ends in deep sleep, unless a developer presses Ctrl-C.

A `main.py` that raises or returns leaves the board awake at the REPL until its battery is flat. So even
importing the firmware is inside the `try`.
"""

import gc
import sys
import time

import machine
import micropython

CTRL_C_WINDOW_MS = 2000  # after power-on or the reset button
WATCHDOG_MS = 60000
REPL_WATCHDOG_MS = 3600000  # a watchdog cannot be stopped; this also restarts a board left at the REPL
SLEEP_AFTER_ERROR_MS = 600000


def run() -> int:
    if machine.reset_cause() not in (machine.DEEPSLEEP_RESET, machine.WDT_RESET):
        print("wakepost: press Ctrl-C now for the REPL")
        time.sleep_ms(CTRL_C_WINDOW_MS)
    watchdog = machine.WDT(timeout=WATCHDOG_MS)
    # Collecting early keeps what is live packed together, and so leaves large blocks for the backlog and TLS.
    gc.threshold(8192)

    from wakepost_node.cycle import wake
    from wakepost_node.hw.blocking import run_to_end
    from wakepost_node.hw.esp32 import Esp32

    board = Esp32(watchdog.feed)
    sleep_ms: int = run_to_end(wake(board))
    board.pins.sleep()
    return sleep_ms


def stop_for_developer() -> None:
    machine.WDT(timeout=REPL_WATCHDOG_MS)

    from wakepost_node.hw.esp32 import Esp32
    from wakepost_node.recovery import prepare_for_repl

    prepare_for_repl(Esp32(lambda: None))


def main() -> None:
    try:
        sleep_ms = run()
    except KeyboardInterrupt:
        micropython.kbd_intr(-1)  # ignore further Ctrl-Cs, since tools send several
        try:
            stop_for_developer()
        finally:
            micropython.kbd_intr(3)
        return
    except BaseException as error:  # `sys.exit()` in a user's file too
        sys.print_exception(error)
        sleep_ms = SLEEP_AFTER_ERROR_MS
    print("wakepost: sleep", sleep_ms)
    machine.deepsleep(sleep_ms)


if __name__ == "__main__":
    main()

"""`esp32`, whose functions depend on the chip."""

from world import state

_FUNCTIONS = {
    "esp32": ("wake_on_ext0", "wake_on_ext1", "gpio_deep_sleep_hold"),
    "esp32s3": ("wake_on_ext0", "wake_on_ext1", "gpio_deep_sleep_hold"),
    "esp32c3": ("wake_on_gpio", "gpio_deep_sleep_hold"),
    "esp32c6": ("wake_on_ext1",),
}


def wake_on_ext0(pin, level):
    state["wake_on"]["2"] = (pin.number, int(level))


def wake_on_ext1(pins, level):
    state["wake_on"]["3"] = (pins[0].number, int(level))


def wake_on_gpio(pins, level):
    state["wake_on"]["7"] = (pins[0].number, int(level))


def gpio_deep_sleep_hold(enable):
    state["holding"] = enable


class module:
    def __init__(self):
        for name in _FUNCTIONS[state["chip"]]:
            setattr(self, name, globals()[name])

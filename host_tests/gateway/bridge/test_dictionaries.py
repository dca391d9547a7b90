"""Which examples the gateway keeps for its dictionary."""

from host_tests.support.gateway.cloud import reading
from wakepost_gateway.bridge import packs
from wakepost_gateway.bridge.packs import Entry, Pack
from wakepost_gateway.bridge.packs.dictionary import MAX_EXAMPLES
from wakepost_gateway.bridge.packs.receipt import Receipt
from wakepost_gateway.bridge.uplink.dictionaries import UNUSED_AFTER_MESSAGES, Dictionaries

DEVICES_IN_A_PACK = 50


def answered_dictionaries():
    dictionaries = Dictionaries(0)
    dictionaries.on_receipt(Receipt(dictionary=dictionaries.start_again().id))
    return dictionaries


def report_in_turn(dictionaries, devices, rounds):
    """Each device sends two readings at a time. Returns the last round's formats, and the dictionaries sent."""
    formats, published = [], []
    for number in range(rounds):
        formats = []
        for start in range(0, len(devices), DEVICES_IN_A_PACK):
            names = [f"node-{device}" for device in devices[start : start + DEVICES_IN_A_PACK]]
            entries = [Entry(*reading(2 * number + step, name)) for name in names for step in range(2)]
            pack = Pack(bytes(8), entries)
            formats.append(dictionaries.shrink(pack, packs.encode(pack))[2])
            if dictionary := dictionaries.renew():
                dictionaries.on_receipt(Receipt(dictionary=dictionary.id))
                published.append(dictionary)
    return formats, published


def test_a_fleet_too_large_for_a_dictionary_keeps_the_same_one():
    dictionaries, devices = answered_dictionaries(), range(MAX_EXAMPLES + 2 * DEVICES_IN_A_PACK)
    report_in_turn(dictionaries, devices, 2)
    assert report_in_turn(dictionaries, devices, 2) == ([2, 2, 2, 2, 2, 2, 1, 1], [])


def test_a_full_dictionary_gives_up_the_examples_of_devices_that_have_gone():
    dictionaries, newcomers = answered_dictionaries(), range(1000, 1000 + MAX_EXAMPLES)
    report_in_turn(dictionaries, range(MAX_EXAMPLES), 2)
    formats, _ = report_in_turn(dictionaries, newcomers, UNUSED_AFTER_MESSAGES // (2 * MAX_EXAMPLES) + 3)
    assert set(formats) == {2}

"""Prints temperatures for ever. `monitor.py NAME` has the bug of that name, and `none` has none."""

import os
import sys
import time

BUG = sys.argv[1]
HWMON = "/sys/class/hwmon"


def is_a_card(name):
    return os.path.exists(f"{HWMON}/{name}/freq1_input")


def sensors():
    return [f"{HWMON}/{name}/temp1_input" for name in os.listdir(HWMON) if is_a_card(name)]


def temperature(path):
    try:
        with open(path) as file:
            return int(file.read()) // 1000
    except OSError as error:
        if BUG == "thread" or (BUG == "race" and error.strerror == "No such device"):
            raise
        sys.excepthook(*sys.exc_info())  # as a logger would
        return 0


def watch():
    left = False
    while True:
        found = sensors()
        if BUG == "comes-back" and left and found:
            sys.exit("a card came back")
        left = left or not found
        print([temperature(path) for path in found], flush=True)
        time.sleep(0.05)


if BUG == "thread":
    import threading

    threading.Thread(target=watch).start()
    time.sleep(60)
watch()

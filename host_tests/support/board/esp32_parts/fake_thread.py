"""`_thread`. A thread runs to its end at once, since waiting takes no real time here."""

running = False


def start_new_thread(function, arguments):
    global running
    running = True
    function(*arguments)
    running = False

"""The MQTT broker. It does no I/O of its own.

`broker.py` builds the parts and connects them. Each of these imports only from those listed after it:

    connections   a client's packets, from CONNECT to the close
    sessions      what outlives a connection: subscriptions, the will and expiry
    publisher     the path of every published message
    queues        where messages wait for clients
    auth          who a client is, and which topics it may use
    routing       a topic's subscribers and its retained message

Besides MQTT's terms, these modules use a few of the gateway's:

    turn          one pass of `Core`: it handles input, runs timers and writes output
    journal       the changes that wait to be committed to disk, in numbered batches
    durable       stored on disk, so that it survives a restart
    message type  the configured rules for one kind of device topic, such as `<site>/<device>/telemetry`.
                  An upward type goes from a device toward the cloud, and a downward type goes to a device.
"""

"""The MQTT broker. It does no I/O of its own.

`broker.py` builds the parts and connects them. Each of these imports only from those listed after it:

    connections   a client's packets, from CONNECT to the close
    sessions      what outlives a connection: subscriptions, the will and expiry
    publisher     the path of every published message
    queues        where messages wait for clients
    auth          who a client is, and which topics it may use
    routing       a topic's subscribers and its retained message
"""

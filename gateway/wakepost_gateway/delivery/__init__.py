"""Getting messages to a peer, for the broker and the bridge alike: queues, QoS, and commit before send."""

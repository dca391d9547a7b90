"""From a topic to its subscribers, and the retained message on each topic."""

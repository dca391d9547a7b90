"""Accepts, reads and writes the listeners' TCP sockets: with epoll on Linux, and with asyncio elsewhere."""

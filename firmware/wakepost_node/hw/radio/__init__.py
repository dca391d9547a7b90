"""The links of an ESP32, which join and leave a network: Wi-Fi, and cellular. A board loads only one."""

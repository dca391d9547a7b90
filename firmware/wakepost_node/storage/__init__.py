"""What outlasts a wake: RTC memory, files in flash, and the backlogs of unsent messages."""

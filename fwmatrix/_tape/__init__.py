"""The tape. Its files are compiled into the Matrix extension, so that recording costs no call."""

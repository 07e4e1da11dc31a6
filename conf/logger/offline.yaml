mode: offline

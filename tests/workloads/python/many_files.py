"""Waits on a different pipe with each of its threads. They go in the folder given."""

import os
import sys
import threading

for number in range(200):
    path = f"{sys.argv[1]}/{number}"
    os.mkfifo(path)
    threading.Thread(target=os.read, args=(os.open(path, os.O_RDWR), 1)).start()
print("ready", flush=True)

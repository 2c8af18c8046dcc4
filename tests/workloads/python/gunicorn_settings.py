"""A forking server on a port of the system's choice."""

bind = "127.0.0.1:0"
workers = 2
preload_app = True


def when_ready(server):
    print("listening at", server.LISTENERS[0], flush=True)

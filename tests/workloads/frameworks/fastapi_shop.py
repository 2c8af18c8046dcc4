"""A FastAPI service whose one slow query is rare, beside a pool of threads that mostly have nothing to do."""

import sqlite3
import sys
import time

import uvicorn
from fastapi import FastAPI

app = FastAPI()


def load_report():
    database = sqlite3.connect(":memory:")
    database.create_function("sleep", 1, time.sleep)
    return database.execute("select sleep(0.3)").fetchall()  # the slow query


@app.get("/report")
def report():
    return load_report()


@app.get("/items")
def items():
    time.sleep(0.002)
    return [{"id": n, "name": f"item {n}"} for n in range(50)]


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), loop="asyncio", log_level="warning")

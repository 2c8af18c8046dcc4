"""A Flask application with a template, a session and a database."""

import sqlite3

from flask import Flask, render_template_string, session

app = Flask(__name__)
app.secret_key = "test"

PAGE = "<ul>{% for name, price in rows %}<li>{{ name | title }}: {{ price }}{% endfor %}</ul>"


def load(count):
    database = sqlite3.connect(":memory:")
    database.execute("create table items (name, price)")
    database.executemany("insert into items values (?, ?)", ((f"item {n}", n) for n in range(count)))
    rows = database.execute("select * from items order by price desc").fetchall()
    database.close()
    return rows


@app.route("/items/<int:count>")
def items(count):
    session["seen"] = count
    return render_template_string(PAGE, rows=load(count))

# A job whose second version, which an argument picks, calls one more function.
import sys
import time


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))


def render():
    burn(0.03)


def price_basket():
    burn(0.003)


def check_coupons():
    burn(0.02)  # the coupons' line


def checkout():
    price_basket()
    if sys.argv[1] == "2":
        check_coupons()


for _ in range(20):
    checkout()
    render()

import time


def step(x, total, scale, shift=0):
    time.sleep(0.002)
    y = x * scale + shift
    total += x.clone()
    return y

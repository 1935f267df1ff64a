def scaled(x):
    return [x * 2 for _ in range(200)][-1]

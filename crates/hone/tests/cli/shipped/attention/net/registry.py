FUNCTIONS = {}


def register(function):
    FUNCTIONS["plain"] = function
    return function

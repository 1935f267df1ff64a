FUNCTIONS = {}


def register(function):
    FUNCTIONS[function.__name__] = function
    return function

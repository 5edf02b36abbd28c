import numba

from dss_tf.console import announcing_compilation


def test_compiling_is_announced_once_and_only_when_it_happens(capsys):
    first, second = numba.njit(lambda: 1), numba.njit(lambda: 2)
    for expected in (1, 0):
        with announcing_compilation():
            first(), second()
        assert capsys.readouterr().err.count("Compiling") == expected

"""The launcher computes the f64 arithmetic on a kernel's arguments, and passes the results."""


def test_the_general_path_and_the_fast_path_pass_the_same_words(on_mock):
    script = """
        import math, struct

        @ib.kernel
        def scale(a, wide, beta, n):
            i, j = ib.global_id(0), ib.global_id(1)
            a[i, j] *= 1 - beta
            wide[i, j] = math.log(beta) / n

        a, wide = ib.zeros((2, 3), ib.f32, "cuda"), ib.zeros((2, 3), ib.f64, "cuda")
        cases = (0.99999, 2, math.log(0.99999) / 2), (0.5, 0, -math.inf), (0.0, 1, -math.inf)
        for beta, n, second in cases * 2:
            scale.forall((2, 3))(a, wide, beta, n)
            found = struct.unpack("f4xd", struct.pack("2Q", *cuda.launches[-1].words[-4:-2]))
            assert found == (np.float32(1 - beta), second), found
    """
    on_mock(script)

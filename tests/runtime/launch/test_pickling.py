"""Kernels and errors reach other processes: by name with pickle, and by value with cloudpickle."""

import copy
import multiprocessing
import pickle

import numpy as np
import pytest
from harness import run_script

import inbounds as ib

# All that a kernel can refer to, as a script or a notebook would define it.
PROGRAM = """
        from __future__ import annotations

        import numpy as np
        import inbounds as ib

        FILE = __file__
        SQUARES = ib.table(np.arange(8, dtype=np.int32) ** 2)

        @ib.struct
        class Line:
            slope: ib.i32
            offset: ib.i32 = 1

            def at(self, x):
                return self.slope * x + self.offset

        @ib.function
        def raised(line: Line, x: ib.i32):
            return line.at(SQUARES[x])

        @ib.kernel
        def gather(out: ib.Array, index: ib.Array, slope: ib.Const):
            i = ib.global_id()
            out[i] = raised(Line(slope), index[i])

        @ib.autotune(slope=(2,))
        def tuned(out, index, slope):
            gather.forall(len(out))(out, index, slope)

        def launch(kernel, *index):
            out, index = np.zeros(len(index), np.int32), np.array(index, np.int32)
            kernel(out, index) if isinstance(kernel, ib.Tuned) else kernel.forall(len(out))(out, index, 2)
            return out.tolist()

        def describe(error):
            assert error.filename == FILE
            print(type(error).__name__, error.index, error.shape, "return line.at(SQUARES[x])" in str(error))
"""
PRINTED = ["[19, 3]", "[19, 3]", "BoundsError 8 (8,) True", "[1, 99]"]


@ib.function
def double(x):
    return 2 * x


@ib.kernel
def fill(out):
    out[ib.global_id()] = double(ib.global_id())


@pytest.mark.parametrize("original", [fill, double, ib.Const, ib.i32], ids=repr)
def test_in_its_own_process_a_copy_is_the_original(original):
    assert pickle.loads(pickle.dumps(original)) is original
    assert copy.deepcopy(original) is original


@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_a_pool_takes_kernels_and_gives_back_their_errors(tmp_path, method):
    script = f"""{PROGRAM}
        if __name__ == "__main__":
            import multiprocessing

            assert launch(gather, 1) == [3]  # The parent has compiled it, and has threads.
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                print(pool.apply(launch, (gather, 3, 1)))
                print(pool.apply(launch, (tuned, 3, 1)))
                try:
                    pool.apply(launch, (gather, 8))
                except ib.BoundsError as error:
                    describe(error)
                print(pool.apply(launch, (gather, 0, 7)))
    """
    assert run_script(tmp_path, script).stdout.splitlines() == PRINTED


def test_cloudpickle_takes_a_kernel_where_its_file_is_not(tmp_path):
    pytest.importorskip("cloudpickle")
    sender = f"""{PROGRAM}
        import cloudpickle, os

        assert launch(gather, 1) == [3]
        with open({str(tmp_path / "sent")!r}, "wb") as file:
            cloudpickle.dump((launch, describe, gather, tuned), file)
        os.remove(__file__)
    """
    receiver = f"""
        import pickle, cloudpickle
        import inbounds as ib

        with open({str(tmp_path / "sent")!r}, "rb") as file:
            launch, describe, gather, tuned = pickle.load(file)
        print(launch(gather, 3, 1))
        print(launch(tuned, 3, 1))
        try:
            launch(gather, 8)
        except ib.BoundsError as error:
            describe(error)
        print(launch(pickle.loads(cloudpickle.dumps(gather)), 0, 7))  # It can be sent on.
    """
    run_script(tmp_path, sender)
    result = run_script(tmp_path, receiver, INBOUNDS_CACHE_DIR=str(tmp_path / "empty"))
    assert result.stdout.splitlines() == PRINTED


def test_a_kernel_made_in_a_function_is_refused_by_pickle_as_a_local_function_is():
    @ib.kernel
    def local(out):
        out[0] = 1

    with pytest.raises((pickle.PicklingError, AttributeError), match="local"):
        pickle.dumps(local)
    out = np.zeros(1, np.int32)
    pickle.loads(pytest.importorskip("cloudpickle").dumps(local)).forall(1)(out)
    assert out[0] == 1


def public_errors():
    classes = [getattr(module, name) for module in (ib, ib.image) for name in module.__all__]
    arguments = {"DecodeError": ("damaged", "a cause", 7, "é.jpg", 2), "EncodeError": ("a cause", 2)}
    return [
        each(*arguments.get(each.__name__, ["a cause"]))
        for each in classes
        if isinstance(each, type) and issubclass(each, Exception)
    ]


@pytest.mark.parametrize("error", public_errors(), ids=lambda error: type(error).__name__)
def test_every_error_keeps_its_class_message_and_attributes(error):
    error.add_note("a note")
    restored = pickle.loads(pickle.dumps(error))
    assert (type(restored), str(restored), vars(restored)) == (type(error), str(error), vars(error))


def test_every_error_survives_tblib_with_which_dask_pickles_it(tmp_path):
    pytest.importorskip("tblib")
    script = f"""
        import pickle
        from tblib import pickling_support

        for error in pickle.loads({pickle.dumps(public_errors())!r}):
            pickling_support.install(error)
            restored = pickle.loads(pickle.dumps(error))
            assert (type(restored), str(restored), vars(restored)) == (type(error), str(error), vars(error))
            print(type(restored).__name__)
    """
    assert run_script(tmp_path, script).stdout.split() == [type(each).__name__ for each in public_errors()]

"""Source that is not in the language. Each function here is a kernel that must be refused."""

# ruff: noqa: B007, B018, F821, F841, SIM105, SIM108

import inspect
import math

import numpy as np
from harness import refused

import inbounds as ib


@ib.struct
class Pair:
    low: ib.i32
    high: ib.i32 = 0


@ib.struct
class Cursor:
    data: ib.Array


TABLE = ib.table(np.arange(4))
PLAIN_ARRAY = np.arange(100)
ARGUMENTS = {
    "a": np.zeros(64, np.int32),
    "reals": np.zeros(64, np.float32),
    "octets": np.zeros(64, np.uint8),
    "row": np.zeros(65, np.int32),  # too long for registers
    "matrix": np.zeros((8, 8), np.int32),
    "pairs": np.zeros(4, Pair.dtype),
    "files": [np.zeros(4, np.uint8)],
    "n": 1,
    "word": np.uint32(1),
    "long": np.uint64(1),
}


def rejected(source, match):
    """Makes a test of a kernel, which gets arguments by their names and must fail at `source`."""

    def decorate(function):
        def test():
            args = [ARGUMENTS[name] for name in inspect.signature(function).parameters]
            with refused(source, match) as caught:
                ib.kernel(function)[1, 32](*args)
            assert caught.value.filename == __file__

        return test

    return decorate


def plain_function(x):
    return x


@ib.function
def countdown(n):
    return countdown(n - 1) if n else 0


@ib.function
def typed(x: ib.i32 = 0, row: ib.Array[ib.i32, 1] = None, count: ib.Const = 1, pair: Pair = None):
    return x


@rejected("try:", "try")
def test_try(a):
    try:
        a[0] = 1
    except IndexError:
        pass


@rejected("raise ValueError", "assert")
def test_raise(a):
    raise ValueError


@rejected("with a:", "with")
def test_with(a):
    with a:
        pass


@rejected("yield n", "a kernel cannot `yield`")
def test_kernel_that_yields(n):
    yield n


@rejected("def inner(*items):", "ib.function")
def test_nested_definition_with_a_star(a):
    def inner(*items):
        pass


@rejected("{1: n}", "(?i)dict")
def test_dictionary(n):
    mapping = {1: n}


@rejected("return a[0]", "returns nothing|write")
def test_a_kernel_returns_a_value(a):
    return a[0]


@rejected("missing", "`missing`")
def test_undefined_name(a):
    a[0] = missing


@rejected("a[0] = x", "`x`.*(unbound|assigned)")
def test_name_bound_on_one_path(a, n):
    if n:
        x = 1
    a[0] = x


@rejected("a[0] = x", "`x`.*(unbound|assigned)")
def test_name_that_a_constant_loop_may_leave_unbound(a, n):
    for k in range(4):
        if k == n:
            break
        x = k
    a[0] = x


@rejected("a[0] = best[0]", r"line \d+ of `\w+` makes `best` an alias of `p`")
def test_alias_of_an_updated_array(a, n):
    p = np.zeros(2)
    best = p
    if n:
        best = np.ones(2)
    p += 1
    a[0] = best[0]


@rejected("a[0] = k", "`k`.*(unbound|assigned)")
def test_item_after_a_loop_that_may_be_empty(a, n):
    for k in a[:n]:
        pass
    a[0] = k


@rejected("a[0] = last", "`last`")
def test_name_bound_only_by_an_earlier_iteration(a, n):
    for k in range(n):
        if k:
            a[0] = last
        last = k


@rejected("a[0] = x", "(?s)i32.*f32|f32.*i32")
def test_type_differs_between_branches(a, reals, n):
    if n:
        x = a[0]
    else:
        x = reals[0]
    a[0] = x


@rejected("x", "(?s)u32.*i64|i64.*u32")
def test_type_changes_round_a_loop(a, word, n):
    x = word
    for k in range(n):
        x = x + k
    a[0] = x


@rejected("view[0]", "`view`")
def test_views_of_different_memory_merge(a, n):
    view = a
    if n:
        view = ib.local(4, ib.i32)
    view[0] = 1


@rejected("view[0]", "`view`")
def test_views_of_different_dtypes_merge(a, reals, n):
    view = a
    if n:
        view = reals
    view[0] = 1


@rejected("word + -1", "(?s)-1.*u32")
def test_negative_literal_with_unsigned(a, word):
    a[0] = word + -1


@rejected("a[0] & 0xFFFFFFFF", "fit.*i32")
def test_literal_too_large_for_the_other_operand(a):
    a[1] = a[0] & 0xFFFFFFFF


@rejected("long + n", "(?s)u64.*cast")
def test_u64_with_a_signed_type(a, long, n):
    a[0] = long + n


@rejected("reals[0] << 1", "integer")
def test_shifting_a_float(reals):
    reals[1] = reals[0] << 1


@rejected("a[0]", "array expression cannot be stored in one element")
def test_arithmetic_on_an_array(a):
    a[0] = a + 1


@rejected("if a:", "array")
def test_an_array_as_a_condition(a):
    if a:
        a[0] = 1


@rejected("a[reals[0]]", "integer")
def test_float_index(a, reals):
    a[reals[0]] = 1


@rejected("a[0, 0]", "1-d")
def test_too_many_indices(a):
    a[0, 0] = 1


@rejected("a[n > 0]", "`bool` in a subscript as a mask")
def test_a_bool_as_the_index_of_a_store(a, n):
    a[n > 0] += 1


@rejected("matrix[at]", "`bool` in a subscript as a mask")
def test_a_bool_among_the_indices_of_a_load(a, matrix):
    at = 0, True
    a[0] = matrix[at]


@rejected("(a * 2)[n > 0]", "`bool` in a subscript as a mask")
def test_a_bool_as_the_index_of_an_array_expression(a, n):
    a[0] = (a * 2)[n > 0]


@rejected("matrix[[0, 1]]", "gathers at a list")
def test_a_list_as_a_subscript(matrix):
    matrix[[0, 1]] = 1


@rejected("isinstance(a[0] > 0, bool)", r"test for `bool \| np.bool`")
def test_the_class_of_a_comparison(a):
    a[0] = isinstance(a[0] > 0, bool)


@rejected("isinstance(pair, list)", r"test for `list \| tuple`")
def test_the_class_of_a_list_that_meets_a_tuple(a, n):
    pair = a[0], a[1]
    for k in range(n):
        a[k] = isinstance(pair, list)
        pair = [a[1], a[0]]


@rejected("pairs", "`zip` gives its items only once")
def test_a_zip_of_tuples_that_is_used_twice(a, n):
    pairs = zip((1, 2), (n, 4), strict=True)
    a[0] = len(tuple(pairs))
    for k, item in pairs:
        a[k] = item


@rejected("items", "`reversed` gives its items only once")
def test_a_reversed_range_that_is_used_twice(a, n):
    items = reversed(range(n))
    a[0] = sum(items)
    for k in items:
        a[k] = k


@rejected("sum(items)", "`reversed` gives its items only once")
def test_a_reversed_array_from_before_a_loop(a, n):
    items = reversed(a)
    for k in range(n):
        a[k] = sum(items)


@rejected("zip(items, items, strict=True)", "`reversed` gives its items only once")
def test_a_reversed_tuple_that_is_used_twice(a, n):
    items = reversed((n, 4))
    zip(items, items, strict=True)


@rejected("reversed(enumerate((n, 4)))", "cannot be reversed")
def test_an_iterator_that_is_reversed(a, n):
    reversed(enumerate((n, 4)))


@rejected("list(pairs)", "`enumerate` gives its items only once")
def test_an_enumerate_of_a_tuple_that_is_used_twice(a, n):
    pairs = enumerate((n, 4))
    a[0] = max(k * item for k, item in pairs) + len(list(pairs))


@rejected("zip(items, items, strict=False)", "only once")
def test_a_constant_generator_that_is_used_twice(a):
    items = (a[k] for k in range(4))
    zip(items, items, strict=False)


@rejected("x", "unbound after the `del`")
def test_a_name_that_an_earlier_iteration_deleted(a, n):
    x = n
    for k in range(n):
        a[k] = x
        del x


@rejected("a[0]", "`del` only names")
def test_deleting_an_element(a):
    del a[0]


@rejected("Pair(low=0)", "no class or mapping")
def test_a_class_pattern(n):
    match Pair(n):
        case Pair(low=0):
            pass


@rejected("[0, *_]", "takes a tuple")
def test_a_sequence_pattern_on_an_array(a):
    match a:
        case [0, *_]:
            pass


@rejected("a[::0]", "step")
def test_zero_slice_step(a):
    view = a[::0]


@rejected("a[:]", "fewer axes")
def test_assignment_of_a_matrix_to_a_row(a, matrix):
    a[:] = matrix


@rejected("a[:] *= 0.5", "gives floats")
def test_updating_integers_with_floats(a):
    a[:] *= 0.5


@rejected("doubled[1]", "no store")
def test_an_array_expression_after_a_store(row):
    doubled = row * 2
    row[1] = 0
    row[0] = doubled[1]


@rejected("enumerate(row * 2)", "no store")
def test_a_store_in_a_loop_over_an_array_expression(row):
    for k, doubled in enumerate(row * 2):
        row[k + 1] = doubled


@rejected("max(items)", "only once")
def test_a_generator_that_is_used_twice(a):
    items = (x * x for x in a)
    a[0] = sum(items) + max(items)


@rejected("sum(items)", "only once")
def test_a_generator_from_before_a_loop(a, n):
    items = (x * x for x in a)
    for k in range(n):
        a[k] = sum(items)


@rejected("a[0] = matrix[0]", "array|view")
def test_storing_a_view(a, matrix):
    a[0] = matrix[0]


@rejected("TABLE[0] = 1", "table")
def test_storing_to_a_table():
    TABLE[0] = 1


@rejected("view[0] = 1", "table")
def test_storing_to_a_view_that_may_be_a_table(n):
    view = TABLE[1:] if n else TABLE
    view[0] = 1


@rejected("PLAIN_ARRAY[n]", "ib.table")
def test_a_global_array(a, n):
    a[0] = PLAIN_ARRAY[n]


@rejected("a.strides", "strides")
def test_unknown_array_attribute(a):
    a.strides


@rejected("a.reshape((-1, -1))", "-1")
def test_two_inferred_extents(a):
    view = a.reshape((-1, -1))


@rejected("ib.shared(n, ib.i32)", "constant")
def test_run_time_shared_shape(n):
    slots = ib.shared(n, ib.i32)


@rejected("ib.local(-1, ib.i32)", "shape|negative|extent")
def test_negative_local_shape():
    slots = ib.local(-1, ib.i32)


@rejected("ib.local(1, ib.u8)", "32 KiB")
def test_local_arrays_over_the_limit_in_all():
    first = ib.local(32 * 1024, ib.u8)
    second = ib.local(1, ib.u8)
    first[0] = second[0]


@rejected("ib.shared((228, 1024), ib.u8)", "227 KiB")
def test_shared_array_over_the_limit():
    ib.shared((228, 1024), ib.u8)[0, 0] = 1


@rejected("ib.local(2, Cursor)", "Cursor")
def test_an_array_of_structs_that_hold_views():
    cursors = ib.local(2, Cursor)


@rejected("ib.warp.shuffle(a, 0)", "view|array")
def test_shuffling_a_view(a):
    ib.warp.shuffle(a, 0)[0] = 1


@rejected("ib.warp.broadcast(Cursor(a))", "view|array")
def test_broadcasting_a_struct_that_holds_a_view(a):
    ib.warp.broadcast(Cursor(a)).data[0] = 1


@rejected("ib.load_vector(a, 0, 3)", "4, 8 or 16")
def test_vector_of_an_odd_size(a):
    values = ib.load_vector(a, 0, 3)


@rejected("ib.atomic_add(octets, 0, 1)", "32- (and|or) 64-bit")
def test_atomic_on_bytes(octets):
    ib.atomic_add(octets, 0, 1)


@rejected("ib.atomic_or(reals, 0, 1)", "integer")
def test_bitwise_atomic_on_floats(reals):
    ib.atomic_or(reals, 0, 1)


@rejected("ib.bit_cast(word, ib.f64)", "size")
def test_bit_cast_to_another_size(word):
    ib.bit_cast(word, ib.f64)


@rejected("ib.thread_id(3)", "axis")
def test_a_fourth_axis(a):
    a[ib.thread_id(3)] = 1


@rejected("ib.thread_id(n)", "constant")
def test_run_time_axis(a, n):
    a[ib.thread_id(n)] = 1


@rejected("ib.unroll(range(n))", "constant")
def test_unrolling_a_run_time_range(a, n):
    for k in ib.unroll(range(n)):
        a[k] = 1


@rejected("for k in n:", "range")
def test_looping_over_a_number(a, n):
    for k in n:
        a[k] = 1


@rejected("range(reals[0])", "integer")
def test_range_of_a_float(reals):
    for k in range(reals[0]):
        reals[k] = 1


@rejected("x, y = n, n, n", "(?s)3.*2|2.*3")
def test_unpacking_the_wrong_length(n):
    x, y = n, n, n


@rejected("(n, n)[2]", "range|bounds")
def test_constant_tuple_index_out_of_range(a, n):
    a[0] = (n, n)[2]


@rejected("items[0] = 1", "ib.local")
def test_changing_a_list(n):
    items = [n, n]
    items[0] = 1


@rejected("plain_function(n)", "ib.function")
def test_calling_an_undecorated_function(a, n):
    a[0] = plain_function(n)


@rejected("np.median(row)", "median")
def test_calling_numpy(row):
    row[0] = np.median(row)


@rejected("math.factorial(n)", "factorial")
def test_an_unsupported_maths_function(a, n):
    a[0] = math.factorial(n)


@rejected("countdown(n - 1)", "recurs|itself")
def test_recursion(a, n):
    a[0] = countdown(n)


@rejected("countdown(n, n)", "countdown.*too many")
def test_too_many_arguments(n):
    countdown(n, n)


@rejected("ib.fma(n)", "fma.*missing")
def test_too_few_arguments_to_an_intrinsic(n):
    ib.fma(n)


@rejected("typed(x=n)", "(?s)`x`.*i32")
def test_a_helpers_annotation_would_lose_range(n):
    typed(x=n)


@rejected("typed(row=reals)", "(?s)`row`.*f32")
def test_a_helpers_array_has_the_wrong_dtype(reals):
    typed(row=reals)


@rejected("typed(row=matrix)", "`row`")
def test_a_helpers_array_has_the_wrong_rank(matrix):
    typed(row=matrix)


@rejected("typed(row=a, count=n)", "(?is)`count`.*const")
def test_a_helpers_constant_is_a_run_time_value(a, n):
    typed(row=a, count=n)


@rejected("typed(row=a, pair=Cursor(a))", "(?s)`pair`.*Pair")
def test_a_helpers_struct_is_of_another_class(a):
    typed(row=a, pair=Cursor(a))


@rejected("Pair()", "low")
def test_a_missing_field():
    Pair()


@rejected("pair.middle = 1", "middle")
def test_assigning_an_unknown_field():
    pair = Pair(1)
    pair.middle = 1


@rejected("pairs[0].middle", "middle")
def test_reading_an_unknown_field(a, pairs):
    a[0] = pairs[0].middle


@rejected("pairs[0] = 1", "Pair")
def test_storing_a_number_in_a_record(pairs):
    pairs[0] = 1


@rejected("0.0**-1", "ZeroDivisionError")
def test_an_error_in_a_constant_expression(a):
    a[0] = 0.0**-1

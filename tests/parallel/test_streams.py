from pycaffe_lite.plan import streams
from pycaffe_lite.plan.steps import Buffer, Out, Step, Tensor


def test_sends_keep_their_order_on_a_stream_that_no_work_uses():
    diffs = [Tensor(Buffer(4, offset=4 * i), (1,)) for i in range(6)]
    steps = [
        Step("", print, (Out(diff),), sends=sends) for diff in diffs for sends in (False, True)
    ]
    placements = streams.place(steps, 3)
    assert {placement.stream for placement in placements[::2]} == {0, 1}
    assert placements[1::2] == [streams.Placement(2, (at,)) for at in range(0, 12, 2)]
    assert {placement.stream for placement in streams.place(steps[::2], 3)} == {0, 1, 2}
    assert {placement.stream for placement in streams.place(steps, 1)} == {0}

"""Makes the calls of BVLC's python/train.py, in its order: SOLVER [GPU ...]

Each rank leaves its weights in rank<N>.caffemodel.
"""

import multiprocessing
import sys

import caffe


def run_rank(path, cards, uid, rank):
    caffe.set_mode_gpu()
    caffe.set_device(cards[rank])
    caffe.set_solver_count(len(cards))
    caffe.set_solver_rank(rank)
    caffe.set_multiprocess(True)
    solver = caffe.SGDSolver(path)
    link = caffe.NCCL(solver, uid)
    link.bcast()
    solver.add_callback(link)
    if solver.param.layer_wise_reduce:
        solver.net.after_backward(link)
    solver.step(solver.param.max_iter)
    solver.net.save(f"rank{rank}.caffemodel")


if __name__ == "__main__":
    path, cards, uid = sys.argv[1], list(map(int, sys.argv[2:])), caffe.NCCL.new_uid()
    caffe.init_log()
    fork = multiprocessing.get_context("fork")
    ranks = [
        fork.Process(target=run_rank, args=(path, cards, uid, rank), daemon=True)
        for rank in range(len(cards))
    ]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    print("statuses:", [rank.exitcode for rank in ranks])

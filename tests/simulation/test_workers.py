from concurrent.futures import Future

from opf_jax.simulation.workers import map_in


def test_an_interrupted_map_cancels_no_job():
    futures = []

    class Pool:
        def submit(self, job, *arguments):
            futures.append(Future())
            if len(futures) < 3:
                futures[-1].set_result(job(*arguments))
            return futures[-1]

    results = map_in(Pool(), pow, [2, 3, 4], [5, 2, 1])
    assert [next(results), next(results)] == [32, 9]
    results.close()
    assert [future.cancelled() for future in futures] == [False] * 3

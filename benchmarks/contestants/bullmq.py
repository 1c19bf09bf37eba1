import uvloop  # noqa: F401 - the loop that this module runs on
from bullmq import FlowProducer, Queue, Worker

from benchmarks.contestants import TUNING, URL, pong, ready_at_first

OPTIONS = {"connection": URL}


async def prepare():
    global queue, flows
    queue, flows = Queue("bench", OPTIONS), FlowProducer(URL)
    await queue.client.ping()


async def enqueue(n):
    await queue.add("echo", n)


async def enqueue_many(count):
    await queue.addBulk([{"name": "echo", "data": n} for n in range(count)])


async def ping(sent):
    await queue.add("timed", sent)


async def done(count):
    return await queue.client.zcard("bull:bench:completed") >= count


def node(name, data=0, children=()):
    return {"name": name, "queueName": "bench", "data": data, "children": list(children)}


async def diamonds(count):
    """A flow is a tree, so of the three middle jobs only one can wait for the first."""
    middle = [node("add_up", children=[node("echo", 1)]), node("echo", 1), node("echo", 1)]
    return await flows.addBulk([node("add_up", children=middle) for _ in range(count)])


async def fan(items):
    return await flows.add(node("add_up", children=(node("echo", n + 1) for n in range(items))))


async def results(trees):
    reads = queue.client.pipeline(transaction=False)
    for tree in trees:
        reads.hget(f"bull:bench:{tree['job'].id}", "returnvalue")
    return [int(value or 0) for value in await reads.execute()]


async def process(job, token):
    if job.name == "add_up":
        return sum((await job.getChildrenValues()).values())
    return pong(job.data) if job.name == "timed" else job.data


async def work():
    options = {**OPTIONS, "concurrency": TUNING["concurrency"], "autorun": False}
    worker = Worker("bench", process, options)
    ready_at_first(worker, "moveToActive")
    await worker.run()

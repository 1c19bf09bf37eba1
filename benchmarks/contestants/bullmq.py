import uvloop  # noqa: F401 - the loop that this module runs on
from bullmq import FlowProducer, Queue, Worker

from benchmarks.contestants import TUNING, URL, pong, ready_at_first
from benchmarks.contestants.values import NAMES, order, plain_value, revive

OPTIONS = {"connection": URL}


async def prepare():
    global queue, flows
    queue, flows = Queue("bench", OPTIONS), FlowProducer(URL)
    await queue.client.ping()


async def enqueue(n):
    await queue.add(f"echo{n % NAMES}", plain_value(n))


async def enqueue_many(count):
    jobs = [{"name": f"echo{n % NAMES}", "data": plain_value(n)} for n in range(count)]
    await queue.addBulk(jobs)


async def ping(n, order):
    await queue.add(f"pinged{n % NAMES}", order)


async def done(count):
    return await queue.client.zcard("bull:bench:completed") >= count


def node(name, data=0, children=()):
    return {"name": name, "queueName": "bench", "data": data, "children": list(children)}


async def diamonds(count):
    """A flow is a tree, so of the three middle jobs only one can wait for the first."""
    leaf = node("echo", order(1))
    middle = [node("pass_on", children=[leaf]), leaf, leaf]
    return await flows.addBulk([node("add_up", children=middle) for _ in range(count)])


async def fan(items):
    children = (node("echo", order(n + 1)) for n in range(items))
    return await flows.add(node("add_up", children=children))


async def results(trees):
    reads = queue.client.pipeline(transaction=False)
    for tree in trees:
        reads.hget(f"bull:bench:{tree['job'].id}", "returnvalue")
    return [int(value or 0) for value in await reads.execute()]


async def process(job, token):
    if job.name == "add_up":
        return sum(order["id"] for order in (await job.getChildrenValues()).values())
    if job.name == "pass_on":
        return next(iter((await job.getChildrenValues()).values()))
    if job.name.startswith("pinged"):
        return pong(job.data["total"])
    revive(job.data)
    return job.data


async def work():
    options = {**OPTIONS, "concurrency": TUNING["concurrency"], "autorun": False}
    worker = Worker("bench", process, options)
    ready_at_first(worker, "moveToActive")
    await worker.run()

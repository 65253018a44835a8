package cluster

// These scripts have a follower truncate its log, and then fail to store the new entries.

// obstacle keeps a node from storing large entries, until the function that it returns is called.
type obstacle func(*node) (remove func())

func fillDisk(n *node) func() {
	n.disk.SetCapacity(n.disk.Used())
	return func() { n.disk.SetCapacity(1 << 40) }
}

// writeLarge writes entries that no segment has room for.
func (c *cluster) writeLarge(leader *node, count int) {
	usual := c.spec.writeSize
	c.spec.writeSize = 100 << 10
	c.write(leader, count)
	c.pass(0)
	c.spec.writeSize = usual
}

func (c *cluster) awaitFailedAppend() {
	c.t.Helper()
	c.until("a truncation's append fails", func() bool {
		return c.journal.counted(truncated) > 0 && c.journal.counted(failedAppend) > 0
	})
}

// droppedEntriesCommitAfterAll has F drop five of A's entries for B's, which it cannot store.
// B commits nothing. When A leads again, raft on F claims to have the five, and is sent the next.
func droppedEntriesCommitAfterAll(obstruct obstacle) func(*cluster) {
	return func(c *cluster) {
		a, b, f := c.lead(), c.nodes[1], c.nodes[4]
		c.strand(a, 5, f)
		c.electOnly(b)
		c.partition(b)
		c.writeLarge(b, 3)
		c.pass(maxLatency) // in which the request that has only B's first entry is lost
		remove := obstruct(f)
		c.partition(b, f)
		c.awaitFailedAppend()
		c.partition(b)
		c.pass(maxLatency)
		remove()
		c.elect(a)
		c.converge()
	}
}

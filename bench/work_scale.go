package main

import "github.com/lowtide/lowtide"

func init() { register("scale", 110, onlyLowtide(largeLog)) }

func largeLog(e *env) error {
	sizes := []int{e.size(1_000_000), e.size(10_000_000)}
	column := func(n int) string { return count(n) + " entries" }
	written, opened, segments, disk, open := figures{}, figures{}, figures{}, figures{}, figures{}

	base := e.liveHeap()
	l, err := e.newLog(lowtideWith(lowtide.Options{}))
	if err != nil {
		return err
	}
	t := e.table("A large log in lowtide", "Entries have 256 B, and none is deleted. The heap is what the store adds to the process's.",
		column(sizes[0]), column(sizes[1]))
	for _, n := range sizes {
		c := column(n)
		if err := e.fill(l, n-l.length(), smallEntry); err != nil {
			return err
		}
		written[c] = (e.liveHeap() - base) / mib
		ss, err := e.interleave(e.size(5), []contender{opening(l)})
		if err != nil {
			return err
		}
		// Reads all over the log load whatever the store loads lazily.
		if err := randomReader(l, n, 1)(); err != nil {
			return err
		}
		opened[c] = (e.liveHeap() - base) / mib
		stats := l.stats()
		segments[c], disk[c], open[c] = float64(stats.Segments), float64(stats.DiskBytes)/mib, ss[l.name].median()
		t.atMost(must, "heap with "+c, max(written[c], opened[c]), 32, " MiB")
	}
	t.add("Segments", segments)
	t.add("Disk, MiB", disk).onPage("Disk, MiB")
	t.add("Heap after writing, MiB", written).onPage("Heap, MiB")
	t.add("Heap after Open and random reads, MiB", opened)
	t.add("Open after a clean close, median, µs", open)
	return nil
}

package main

import (
	"errors"
	"fmt"
	"hash/crc32"
)

const growName = "grow"

func init() { register(growName, 80, grow) }

// grow writes a log that is never compacted, then reads it. All the logs grow together, in
// turns. One after another, the first would pay for memory that the machine has yet to
// touch, and the store with the smallest heap would be collected most often.
func grow(e *env) error {
	sh := shape{64, 16 * kib}
	perTurn, turns, scans := min(32, e.size(1024)), e.size(32), e.size(3)
	if e.fullGrow {
		perTurn, turns, scans = 64, 128, 1
	}
	var writers, readers []contender
	add := func(name string, writeBatch, readAll func() error) {
		writers = append(writers, contender{name: name, turn: e.counting(perTurn, writeBatch)})
		// A virtual machine may drop pages that have been idle for some seconds.
		readers = append(readers, contender{name: name, prepare: readAll, turn: e.counting(1, readAll)})
	}
	for _, en := range e.engines() {
		l, err := e.newLog(en)
		if err != nil {
			return err
		}
		add(en.name, l.appender(sh), func() error { return e.scan(l, l.length(), sh.size) })
	}
	if e.wants(bareName) {
		f, err := e.newRawFile()
		if err != nil {
			return err
		}
		add(bareName, func() error { return errors.Join(f.write(sh.bytes()), f.flush()) }, func() error { return e.copyAndSum(f, sh.size) })
	}
	writes, err := e.interleave(turns, writers)
	if err != nil {
		return err
	}
	reads, err := e.interleave(scans, readers)
	if err != nil {
		return err
	}

	batches := perTurn * turns
	bytes := float64(batches) * float64(sh.bytes())
	size := number(bytes/mib, " MiB")
	if batches >= 1024 {
		size = number(bytes/mib/1024, " GiB")
	}
	write, read := writes.figures((*sample).mean).scaled(float64(batches)/1e6), reads.figures((*sample).mean).scaled(1e-6)
	t := e.table("A log that grows to "+size, fmt.Sprintf("The logs grow together, in turns of %d batches of %s. Then each is read in order twice, "+
		"and the second read is timed, so the log is in the page cache. Here the bare disk extends a new file and flushes each batch. "+
		"It reads each entry with a pread into new memory, and computes its CRC.", perTurn, sh))
	t.addTimes("Write, s", write)
	t.addTimes("Read, s", read)
	t.add("Bytes to the disk per byte stored", writes.figures(func(s *sample) float64 { return s.written / bytes }))
	t.atLeast(must, "write vs the better peer", write.overPeers(), 1.15)
	t.atLeast(goal, "write vs the bare disk", write.over(bareName), 1)
	if !e.fullGrow { // the larger logs may not fit in the page cache
		t.atLeast(must, "read vs the better peer", read.overPeers(), 1.2)
		t.atLeast(goal, "read vs a copy and a CRC", read.over(bareName), 1)
	}
	return nil
}

// copyAndSum does for each entry of a file what a checked GetLog cannot avoid: it
// copies the entry into memory that the caller could keep, and computes its CRC.
func (e *env) copyAndSum(f *rawFile, size int) error {
	castagnoli := crc32.MakeTable(crc32.Castagnoli)
	for offset := int64(0); offset < f.offset && e.ctx.Err() == nil; offset += int64(size) {
		data := make([]byte, size)
		if _, err := f.ReadAt(data, offset); err != nil {
			return err
		}
		crc32.Checksum(data, castagnoli)
	}
	return e.ctx.Err()
}

package main

import (
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/hashicorp/raft"
)

const growName = "grow"

func init() { register(growName, 80, grow) }

// grow writes a log that is never compacted, then reads it. All the logs grow together, in
// turns. One after another, the first would pay for memory that the machine has yet to
// touch, and the store with the smallest heap would be collected most often.
func grow(e *env) error {
	sh := shape{64, 16 * kib}
	perTurn, turns := min(32, e.size(1024)), e.size(32)
	if e.fullGrow {
		perTurn, turns = 64, 128
	}
	var writers, readers []contender
	add := func(name string, writeBatch func() error, read func(position int) error) {
		var next int
		writers = append(writers, contender{name: name, turn: e.counting(perTurn, writeBatch)})
		readers = append(readers, contender{name: name, turn: e.counting(perTurn*sh.entries, func() error {
			next++
			return read(next - 1)
		})})
	}
	for _, en := range e.engines() {
		l, err := e.newLog(en)
		if err != nil {
			return err
		}
		var entry raft.Log
		add(en.name, l.appender(sh), func(position int) error { return l.read(l.first+uint64(position), sh.size, &entry) })
	}
	if e.wants(bareName) {
		f, err := e.newRawFile()
		if err != nil {
			return err
		}
		add(bareName,
			func() error { return errors.Join(f.write(sh.bytes()), f.flush()) },
			func(position int) error { return f.copyAndSum(int64(position)*int64(sh.size), sh.size) })
	}
	writes, err := e.interleave(turns, writers)
	if err != nil {
		return err
	}
	reads, err := e.interleave(turns, readers)
	if err != nil {
		return err
	}

	batches := perTurn * turns
	bytes := float64(batches) * float64(sh.bytes())
	size := number(bytes/mib, " MiB")
	if batches >= 1024 {
		size = number(bytes/mib/1024, " GiB")
	}
	seconds := func(s *sample) float64 { return s.billed.Seconds() }
	rate := func(s *sample) float64 { return bytes / mib / seconds(s) }
	write, read := writes.figures(seconds), reads.figures(seconds)
	t := e.table("A log that grows to "+size, fmt.Sprintf("It is written in batches of %s, then read once in order. Here the bare disk "+
		"extends a new file and flushes each batch. It reads by copying each entry into new memory and computing its CRC.", sh))
	t.addTimes("Write, s", write).speedUp = fmt.Sprintf("Write a log of %s, %s at a time", size, sh)
	t.add("Write, MiB/s", writes.figures(rate)).detail()
	t.addTimes("Read, s", read).speedUp = fmt.Sprintf("Read that log of %s in order", size)
	t.add("Read, MiB/s", reads.figures(rate)).detail()
	t.add("Bytes to the disk per byte stored", writes.figures(func(s *sample) float64 { return s.written / bytes }))
	t.atLeast(must, "write vs the better peer", write.overPeers(), 1.15)
	t.atLeast(goal, "write vs the bare disk", write.over(bareName), 1)
	if !e.fullGrow { // the larger logs may not fit in the page cache
		t.atLeast(must, "read vs the better peer", read.overPeers(), 1.2)
		t.atLeast(goal, "read vs a copy and a CRC", read.over(bareName), 1)
	}
	return nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// copyAndSum does what a checked GetLog cannot avoid: it copies an entry into memory
// that the caller could keep, and computes its CRC.
func (f *rawFile) copyAndSum(offset int64, size int) error {
	data := make([]byte, size)
	_, err := f.ReadAt(data, offset)
	crc32.Checksum(data, castagnoli)
	return err
}

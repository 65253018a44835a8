package cluster

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
)

// rewriter is a user's layer between raft and the store, which keeps commands in another form.
type rewriter struct {
	raft.LogStore
	encode, decode func(*raft.Log)
}

func (r rewriter) StoreLog(entry *raft.Log) error { return r.StoreLogs([]*raft.Log{entry}) }

func (r rewriter) StoreLogs(entries []*raft.Log) error {
	return r.LogStore.StoreLogs(rewritten(entries, r.encode))
}

func (r rewriter) GetLog(index uint64, entry *raft.Log) error {
	err := r.LogStore.GetLog(index, entry)
	if err == nil && entry.Type == raft.LogCommand {
		r.decode(entry)
	}
	return err
}

func rewritten(entries []*raft.Log, change func(*raft.Log)) (copies []*raft.Log) {
	for _, entry := range entries {
		changed := *entry
		if changed.Type == raft.LogCommand {
			change(&changed)
		}
		copies = append(copies, &changed)
	}
	return copies
}

// scramble stands for a cipher. It is its own inverse.
func scramble(entry *raft.Log) {
	entry.Data = bytes.Clone(entry.Data)
	for i := range entry.Data {
		entry.Data[i] ^= 0x5a
	}
}

const largeWrite = 500

func compressLarge(entry *raft.Log) {
	if len(entry.Data) < largeWrite {
		return
	}
	var packed bytes.Buffer
	w, _ := flate.NewWriter(&packed, flate.HuffmanOnly) // nothing here can fail
	_, _ = w.Write(entry.Data)
	_ = w.Close()
	entry.Data, entry.Extensions = packed.Bytes(), []byte("flate")
}

func expand(entry *raft.Log) {
	if len(entry.Extensions) > 0 {
		entry.Data, _ = io.ReadAll(flate.NewReader(bytes.NewReader(entry.Data))) // the test compares the result
		entry.Extensions = nil
	}
}

// restartWith restarts n, and lets rewire come between the opening of its stores and raft's start.
func (c *cluster) restartWith(n *node, rewire func(*process)) {
	n.cut()
	c.reboot(n)
	c.open(n)
	rewire(n.process)
	require.NoError(c.t, n.run())
}

func TestFollowersGetWhatRaftWouldSendThroughALayerThatRewritesEntries(t *testing.T) {
	for name, layer := range map[string]rewriter{
		"cipher":      {encode: scramble, decode: scramble},
		"compression": {encode: compressLarge, decode: expand},
		"checksum": {
			encode: func(e *raft.Log) { e.Extensions = binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(e.Data)) },
			decode: func(e *raft.Log) { e.Extensions = nil },
		},
	} {
		for _, cached := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, LogCache %t", name, cached), func(t *testing.T) {
				w := new(wire)
				play(t, onWire(w, 0), func(c *cluster) {
					late := c.nodes[2]
					c.restartWith(c.nodes[0], func(p *process) {
						layer.LogStore = p.logs
						p.logs = layer
						if cached {
							p.logs, _ = raft.NewLogCache(100, layer) // which refuses only a capacity below 1
						}
					})
					a := c.lead()
					w.take(late)
					c.partition(late)
					c.burst(a, 200, 2)
					firstLarge := a.raft.LastIndex() + 1
					c.spec.writeSize = largeWrite
					c.burst(a, 20, 1)
					c.level(a)

					requests := w.take(late)
					require.Greater(c.t, mostEntries(requests), c.spec.maxAppendEntries)
					for _, request := range requests {
						for _, entry := range request.Entries {
							padding := 0
							if entry.Index >= firstLarge {
								padding = largeWrite
							}
							require.Equal(c.t, encodeWrite(c.ledger.writeAt(entry.Index), padding), entry.Data)
							require.Empty(c.t, entry.Extensions)
						}
					}
				})
			})
		}
	}
}

// marking is a user's transport around the wrapper. It marks each command that it sends.
type marking struct{ raft.Transport }

func (m marking) AppendEntries(id raft.ServerID, to raft.ServerAddress, request *raft.AppendEntriesRequest, answer *raft.AppendEntriesResponse) error {
	request.Entries = rewritten(request.Entries, func(e *raft.Log) { e.Extensions = []byte("mark") })
	return m.Transport.AppendEntries(id, to, request, answer)
}

func (m marking) Close() error { return m.Transport.(raft.WithClose).Close() }

func TestWrapperUnderAUsersTransportOverlapsAndSendsNothingPastIt(t *testing.T) {
	w := new(wire)
	play(t, onWire(w, 0), func(c *cluster) {
		c.restartWith(c.nodes[0], func(p *process) {
			p.transport, p.spec.wrapper = marking{p.lowtide.Transport(p.transport, *p.spec.wrapper)}, nil
		})
		a, b := c.lead(), c.nodes[1]
		c.burst(a, 300, 2)
		c.level(a)
		for _, request := range w.take(b) {
			for _, entry := range request.Entries {
				require.Equal(c.t, entry.Type == raft.LogCommand, len(entry.Extensions) > 0, "entry %d", entry.Index)
			}
		}

		a.afflict(forever, nil)
		c.write(a, 1)
		c.pass(100 * time.Millisecond)
		require.Len(c.t, w.take(b), 1, "B has the write before A's disk does")
	})
}

package main

import (
	"bytes"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/examples/kv/demo"
)

// network is a cluster whose raft traffic crosses a loopback proxy in front of
// each member. Clients reach the members directly, even during a partition.
type network struct {
	*cluster
	proxies map[string]net.Listener

	mu       sync.Mutex
	changed  sync.Cond
	backends map[string]string // where each running member listens
	isolated string
}

func newNetwork(t *testing.T, flags ...string) *network {
	t.Helper()
	w := &network{cluster: newCluster(t, flags...), proxies: map[string]net.Listener{}, backends: map[string]string{}}
	w.changed.L = &w.mu
	t.Cleanup(w.heal)
	entry := "--bootstrap"
	for _, id := range []string{"n1", "n2", "n3"} {
		proxy := listen(t)
		t.Cleanup(func() { proxy.Close() })
		w.proxies[id] = proxy
		go w.accept(proxy, id)
		entry = "--join=" + w.boot(id, entry).URL
	}
	return w
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return l
}

// boot starts a member behind its proxy. It tries again because another
// process can take the port before the member does.
func (w *network) boot(id string, flags ...string) (n *demo.Node) {
	w.t.Helper()
	var err error
	for range 3 {
		port := listen(w.t)
		addr := port.Addr().String()
		require.NoError(w.t, port.Close())
		w.change(func() { w.backends[id] = addr })
		n, err = w.Start(w.ctx, id, append(flags, "--raft="+addr, "--advertise-raft="+w.proxies[id].Addr().String())...)
		if err == nil || !strings.Contains(err.Error(), "bind:") {
			break
		}
	}
	require.NoError(w.t, err)
	return n
}

func (w *network) kill(n *demo.Node) {
	w.change(func() { delete(w.backends, n.ID) })
	w.Kill(n)
}

// isolate stalls all raft traffic to and from n. As on a real network, the
// bytes arrive late, after heal, unless the sender has given up.
func (w *network) isolate(n *demo.Node) { w.change(func() { w.isolated = n.ID }) }
func (w *network) heal()                { w.change(func() { w.isolated = "" }) }

func (w *network) change(update func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	update()
	w.changed.Broadcast()
}

func (w *network) accept(proxy net.Listener, to string) {
	for {
		conn, err := proxy.Accept()
		if err != nil {
			return
		}
		go w.forward(conn, to)
	}
}

func (w *network) forward(caller net.Conn, to string) {
	defer caller.Close()
	var consumed bytes.Buffer
	from, err := senderID(io.TeeReader(caller, &consumed))
	w.mu.Lock()
	addr, running := w.backends[to]
	w.mu.Unlock()
	if err != nil || !running {
		return
	}
	callee, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	defer callee.Close()
	go func() {
		defer caller.Close()
		_, _ = io.Copy(link{w, from, to, caller}, callee)
	}()
	_, _ = io.Copy(link{w, from, to, callee}, io.MultiReader(&consumed, caller))
}

// senderID reads a connection's first RPC: a type byte, then a msgpack request
// that names its sender. On loopback nothing else tells the members apart.
func senderID(r io.Reader) (string, error) {
	if _, err := io.CopyN(io.Discard, r, 1); err != nil {
		return "", err
	}
	var header struct{ ID []byte }
	err := codec.NewDecoder(r, &codec.MsgpackHandle{}).Decode(&header)
	return string(header.ID), err
}

// A link passes bytes between two members while neither is isolated.
type link struct {
	network *network
	a, b    string
	out     io.Writer
}

func (l link) Write(p []byte) (int, error) {
	w := l.network
	w.mu.Lock()
	for w.isolated == l.a || w.isolated == l.b {
		w.changed.Wait()
	}
	w.mu.Unlock()
	return l.out.Write(p)
}

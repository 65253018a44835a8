package main

import (
	"bytes"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

// newTransport returns raft's own transport on loopback, which lasts until the scope ends.
// Two such transports are roundTrip apart.
func (e *env) newTransport(roundTrip time.Duration) (raft.Transport, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	const pooledConnections = 3
	layer := loopback{listener, roundTrip / 2}
	transport := raft.NewNetworkTransportWithLogger(layer, pooledConnections, patience, hclog.NewNullLogger())
	e.atEnd(transport.Close)
	return transport, nil
}

// loopback is a raft.StreamLayer whose connections deliver what is written after a delay.
type loopback struct {
	net.Listener
	delay time.Duration
}

func (l loopback) Accept() (net.Conn, error) { return l.delayed(l.Listener.Accept()) }

func (l loopback) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	return l.delayed(net.DialTimeout("tcp", string(address), timeout))
}

func (l loopback) delayed(conn net.Conn, err error) (net.Conn, error) {
	if err != nil || l.delay == 0 {
		return conn, err
	}
	return newDistantConn(conn, l.delay), nil
}

// A distantConn is a long, wide link. Write does not wait, so a pipeline can have many
// requests on their way, and each arrives one delay after it was written.
type distantConn struct {
	net.Conn
	delay    time.Duration
	inFlight chan packet
	closed   chan struct{}
	close    func() error
}

type packet struct {
	data []byte
	due  time.Time
}

func newDistantConn(conn net.Conn, delay time.Duration) *distantConn {
	c := &distantConn{Conn: conn, delay: delay, inFlight: make(chan packet, 1024), closed: make(chan struct{})}
	c.close = sync.OnceValue(func() error {
		close(c.closed)
		return conn.Close()
	})
	go c.deliver()
	return c
}

func (c *distantConn) Write(data []byte) (int, error) {
	select {
	case c.inFlight <- packet{bytes.Clone(data), time.Now().Add(c.delay)}:
		return len(data), nil
	case <-c.closed:
		return 0, net.ErrClosed
	}
}

// Close drops what is still on its way.
func (c *distantConn) Close() error { return c.close() }

func (c *distantConn) deliver() {
	defer c.Close()
	for {
		select {
		case p := <-c.inFlight:
			time.Sleep(time.Until(p.due))
			_, err := c.Conn.Write(p.data)
			if err != nil {
				return
			}
		case <-c.closed:
			return
		}
	}
}

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"

	"github.com/hashicorp/raft"
)

// followerVariable is set in a follower's process, to the directory for its files.
const followerVariable = "LOWTIDE_BENCH_FOLLOWER"

// A follower is a node in a process of its own, with its own scheduler and collector, as a
// real one has. It takes calls on its standard input and answers on its standard output.
type follower struct {
	server raft.Server
	env    *env
	client *rpc.Client
}

// pipes joins two pipes into a connection.
type pipes struct {
	io.Reader
	io.WriteCloser
}

// newFollower returns a node that is open, and lasts until the scope ends.
func (e *env) newFollower(spec NodeSpec) (*follower, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	dir := e.path()
	err = os.Mkdir(dir, 0o700)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), followerVariable+"="+dir), os.Stderr
	calls, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	answers, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	err = cmd.Start()
	if err != nil {
		return nil, err
	}
	f := &follower{server: raft.Server{ID: spec.ID}, env: e, client: rpc.NewClient(pipes{answers, calls})}
	e.atEnd(func() error { return errors.Join(f.client.Close(), cmd.Wait()) })
	return f, f.call("Open", spec, &f.server)
}

// call runs a method of node in the follower's process.
func (f *follower) call(method string, arg, reply any) error { return f.begin(method, arg, reply)() }

// begin sends a call, and returns the function that waits for its answer.
func (f *follower) begin(method string, arg, reply any) (wait func() error) {
	call := f.client.Go("node."+method, arg, reply, nil)
	return func() error {
		_, err := await(f.env, "an answer", call.Done)
		if err == nil {
			err = call.Error
		}
		if err != nil {
			return fmt.Errorf("node %s: %s: %w", f.server.ID, method, err)
		}
		return nil
	}
}

// serveIfFollower does not return in a process that newFollower started.
func serveIfFollower() {
	dir := os.Getenv(followerVariable)
	if dir == "" {
		return
	}
	err := rpc.RegisterName("node", &node{env: &env{ctx: context.Background(), dir: dir}})
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	rpc.ServeConn(pipes{lifeline{}, os.Stdout})
	os.Exit(2) // a call could not be read
}

// lifeline is standard input, whose end ends the process at once, even in the middle of a
// call. The system closes the pipe however the parent dies.
type lifeline struct{}

func (lifeline) Read(p []byte) (int, error) {
	n, err := os.Stdin.Read(p)
	if err != nil {
		os.Exit(0)
	}
	return n, nil
}

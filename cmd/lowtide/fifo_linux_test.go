package main

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheReaderOfANamedPipeGetsABackupOrAnEnd(t *testing.T) {
	n, fifo := newNode(t, false, nil), filepath.Join(t.TempDir(), "fifo")
	require.NoError(t, syscall.Mkfifo(fifo, 0o600))
	received := func(status int, path string) string {
		read := make(chan []byte)
		go func() {
			stream, _ := os.ReadFile(fifo) // what is wrong with it shows below
			read <- stream
		}()
		run(t, status, "backup", path, "--snapshots", n.dir, "-o", fifo)
		return string(<-read)
	}
	run(t, exitFine, "verify", fileWith(t, received(exitFine, n.path)))
	assert.Empty(t, received(exitError, n.path+"-mistyped"))
}

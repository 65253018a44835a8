package faults

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/testkit/emulator"
)

const childVariable = "LOWTIDE_TEST_CHILD"

// child returns a command that runs the current test again in a new process,
// where inChild gives argument. The process cannot outlive the test.
func child(t *testing.T, argument string) *exec.Cmd {
	t.Helper()
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	cmd := emulator.Self(t, "-test.run="+pattern, "-test.v", "-test.timeout=5m")
	cmd.Env = append(os.Environ(), childVariable+"="+argument, "GORACE=atexit_sleep_ms=0")
	return cmd
}

func inChild() (argument string, ok bool) { return os.LookupEnv(childVariable) }

// adoptVerdict passes, skips or fails the test as a child's run of it did.
func adoptVerdict(t *testing.T, output []byte, err error) {
	t.Helper()
	require.NoError(t, err, "%s", output)
	if strings.Contains(string(output), "--- SKIP") {
		t.Skipf("the child process skipped it:\n%s", output)
	}
	require.Contains(t, string(output), "--- PASS: "+t.Name())
}

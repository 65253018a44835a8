package main

import (
	"errors"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestVerdict(t *testing.T) {
	onStore := slices.Repeat([]result{{test: "TestOnStore", stores: 3}}, minTestsOnStore)
	offStore := slices.Repeat([]result{{test: "TestOffStore"}}, minTestsOnStore)
	for name, c := range map[string]struct {
		results []result
		cfg     config
		wantErr string
	}{
		"all pass":                 {slices.Concat(onStore, offStore), config{count: 1}, ""},
		"one fails":                {slices.Concat(onStore, []result{{test: "TestBad", err: errors.New("exit status 1")}}), config{count: 1}, "failed: TestBad"},
		"the factory is not used":  {offStore, config{count: 1}, "0 tests ran on lowtide"},
		"a store test is skipped":  {slices.Concat(onStore[1:], []result{{skipped: true}}), config{count: 1}, "at least 78"},
		"raft's own store":         {offStore, config{count: 1, inmem: true}, ""},
		"a selection of the tests": {onStore[:1], config{count: 1, only: regexp.MustCompile("On")}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			err := summarize(c.results).verdict(c.cfg)
			if c.wantErr == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.wantErr)
			}
		})
	}
}

func TestRetryNeverHidesAFaultOfTheStore(t *testing.T) {
	const (
		inRaft    = "goroutine 7 [running]:\ngithub.com/hashicorp/raft.WaitFuture.func1()\n\tinteg_test.go:1\n\n"
		inLowtide = "goroutine 9 [running]:\ngithub.com/lowtide/lowtide.(*Store).GetLog()\n\tlogstore.go:1\n\n"
	)
	for name, c := range map[string]struct {
		test, output string
		want         bool
	}{
		"listed":           {flaky[0], "--- FAIL", true},
		"not listed":       {"TestSteady", "--- FAIL", false},
		"unhealthy store":  {flaky[0], "PASS\na store is unhealthy: {}\n", false},
		"panic in raft":    {flaky[0], "panic: timeout\n\n" + inRaft + inLowtide, true},
		"panic in lowtide": {flaky[0], "panic: index out of range\n\n" + inLowtide + inRaft, false},
		"fault in lowtide": {flaky[0], "fatal error: fault\n[signal SIGBUS]\n\n" + inLowtide, false},
	} {
		require.Equal(t, c.want, mayRetry(result{test: c.test, output: []byte(c.output)}), name)
	}
}

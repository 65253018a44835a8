package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const canEvict = true

func flushData(f *os.File) error { return unix.Fdatasync(int(f.Fd())) }

// evict drops a file's clean, unmapped pages from the page cache.
func evict(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED)
}

// syncFS commits the journal of dir's file system, and with it the work that
// the kernel defers, such as freeing a removed file's blocks.
func syncFS(dir string) {
	if f, err := os.Open(dir); err == nil {
		defer f.Close()
		_ = unix.Syncfs(int(f.Fd())) // a store's own flush reports a failing disk
	}
}

// dirtiedBytes grows whenever the process dirties a page of a file.
func dirtiedBytes() uint64 {
	n, _ := strconv.ParseUint(find("/proc/self/io", `(?m)^write_bytes: (\d+)`), 10, 64)
	return n
}

// deviceWrites is how many bytes dir's device has taken from all processes,
// journal included, or NaN. The count that Linux keeps for each process will not
// do: it bills a whole large page for one dirty block.
func deviceWrites(dir string) float64 {
	sectors, err := strconv.ParseFloat(find("/sys/dev/block/"+device(dir)+"/stat", `^\s*(?:\d+\s+){6}(\d+)`), 64)
	if err != nil {
		return math.NaN()
	}
	return sectors * 512
}

// cpuSeconds is the processor time that the process has used.
func cpuSeconds() float64 {
	var ts unix.Timespec
	if unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &ts) != nil {
		return math.NaN()
	}
	return time.Duration(ts.Nano()).Seconds()
}

func describeMachine(dir string) machine {
	block := "/sys/dev/block/" + device(dir)
	m := machine{
		cpu:        find("/proc/cpuinfo", `model name\s*: (.*)`),
		kernel:     strings.TrimSpace("Linux " + find("/proc/sys/kernel/osrelease", `([\d.]+)`)),
		fileSystem: find("/proc/self/mountinfo", `(?m)^\d+ \d+ `+device(dir)+` .* - (\S+)`),
		disk:       find(block+"/device/model", `(.*\S)`),
	}
	if driver, err := os.Readlink(block + "/device/driver"); err == nil && m.disk == "" {
		m.disk = filepath.Base(driver) + " disk"
	}
	if total, err := strconv.ParseFloat(find("/proc/meminfo", `MemTotal:\s*(\d+) kB`), 64); err == nil {
		m.memory = fmt.Sprintf("%.0f GiB of memory", total/mib)
	}
	return m
}

// device is the "major:minor" of dir's file system.
func device(dir string) string {
	var st unix.Stat_t
	if unix.Stat(dir, &st) != nil {
		return "unknown"
	}
	dev := uint64(st.Dev) //nolint:unconvert // narrower on some platforms
	return fmt.Sprintf("%d:%d", unix.Major(dev), unix.Minor(dev))
}

// find returns the first group of pattern's first match in a file, if any.
func find(path, pattern string) string {
	text, _ := os.ReadFile(path)
	if m := regexp.MustCompile(pattern).FindSubmatch(text); m != nil {
		return string(m[1])
	}
	return ""
}

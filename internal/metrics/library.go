package metrics

import (
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
)

// libraries says which of the two go-metrics libraries to report to.
type libraries struct{ armon, hashicorp bool }

var inUse = func() libraries {
	build, _ := debug.ReadBuildInfo()
	return librariesFor(build)
}()

// librariesFor picks the library that raft reports to in a build, so that a program
// which feeds one sink from both libraries counts nothing twice. If the build does
// not name a release of raft, as with a fork, it picks both. That loses nothing,
// and a library that was given no sink discards what it gets.
func librariesFor(build *debug.BuildInfo) libraries {
	switch version := raftRelease(build); {
	case version == nil:
		return libraries{armon: true, hashicorp: true}
	case slices.Compare(version, []int{1, 7, 3}) > 0, hasTag(build, "hashicorpmetrics"):
		return libraries{hashicorp: true}
	default:
		return libraries{armon: true}
	}
}

// raftRelease returns the three numbers of raft's version. It returns nil if raft
// was replaced, or is a commit between releases, or the build does not say.
func raftRelease(build *debug.BuildInfo) []int {
	if build == nil {
		return nil
	}
	for _, module := range build.Deps {
		if module.Path != "github.com/hashicorp/raft" || module.Replace != nil {
			continue
		}
		// The newline makes a version with a suffix fail to match.
		var major, minor, patch int
		_, err := fmt.Sscanf(module.Version, "v%d.%d.%d\n", &major, &minor, &patch)
		if err == nil {
			return []int{major, minor, patch}
		}
	}
	return nil
}

func hasTag(build *debug.BuildInfo, tag string) bool {
	return slices.ContainsFunc(build.Settings, func(setting debug.BuildSetting) bool {
		return setting.Key == "-tags" && slices.Contains(strings.Split(setting.Value, ","), tag)
	})
}

// Package docs tests the manual's links, and the program that it shows.
//
// Run it with -count 1: go test's cache does not notice changes outside this module.
package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const root = "../.."

var (
	codeBlock   = regexp.MustCompile("(?s)```.*?```")
	codeSpan    = regexp.MustCompile("`[^`\n]*`")
	link        = regexp.MustCompile(`\]\(([^):]+)\)`) // a URL has a colon
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func prose(t *testing.T, page string) string {
	return codeBlock.ReplaceAllString(read(t, page), "")
}

// anchors returns the names that GitHub gives to a page's headings.
func anchors(t *testing.T, page string) (names []string) {
	for _, match := range heading.FindAllStringSubmatch(prose(t, page), -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(match[1]), "")
		names = append(names, strings.ReplaceAll(words, " ", "-"))
	}
	return names
}

func TestEveryRelativeLinkLeadsToAFileAndAHeading(t *testing.T) {
	for _, pattern := range []string{"*.md", "docs/*.md", "examples/*/*.md"} {
		pages, err := filepath.Glob(filepath.Join(root, pattern))
		require.NoError(t, err)
		require.NotEmpty(t, pages, pattern)
		for _, page := range pages {
			checkLinks(t, page)
		}
	}
}

func checkLinks(t *testing.T, page string) {
	text := codeSpan.ReplaceAllString(prose(t, page), "")
	for _, match := range link.FindAllStringSubmatch(text, -1) {
		file, anchor, hasAnchor := strings.Cut(match[1], "#")
		target := page
		if file != "" {
			target = filepath.Join(filepath.Dir(page), file)
		}
		_, err := os.Stat(target)
		assert.NoError(t, err, "%s links to %s", page, match[1])
		if err == nil && hasAnchor {
			assert.Contains(t, anchors(t, target), anchor, "%s links to %s", page, match[1])
		}
	}
}

func TestTheSetUpPageShowsTheExampleThatIsCompiled(t *testing.T) {
	_, program, found := strings.Cut(read(t, root+"/examples/production/main.go"), "\npackage main\n")
	require.True(t, found)
	require.Contains(t, read(t, root+"/docs/setup.md"), "```go\npackage main\n"+program+"```\n")
}

// Typecheck checks the types of packages and their tests for other platforms:
//
//	typecheck "PATTERN..." GOOS/GOARCH...
//
// It takes a few seconds for each. go vet takes minutes when the cache is cold,
// because it first compiles the standard library and every dependency.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// listed is a package as go list describes it.
type listed struct {
	ImportPath, Dir string
	Standard        bool
	GoFiles         []string
	ImportMap       map[string]string
}

var (
	positions = token.NewFileSet()
	parsed    = map[string]*ast.File{} // most files are the same on every platform
)

func main() {
	if len(os.Args) < 3 {
		fmt.Fprintln(os.Stderr, `usage: typecheck "PATTERN..." GOOS/GOARCH...`)
		os.Exit(2)
	}
	status := 0
	for _, platform := range os.Args[2:] {
		if err := checkPlatform(os.Args[1], platform); err != nil {
			fmt.Printf("FAIL %s\n%v\n", platform, err)
			status = 1
		} else {
			fmt.Println("ok  ", platform)
		}
	}
	os.Exit(status)
}

func checkPlatform(patterns, platform string) error {
	system, arch, _ := strings.Cut(platform, "/")
	list := exec.Command("go", "list", "-deps", "-test", "-json=ImportPath,Dir,Standard,GoFiles,ImportMap")
	list.Args = append(list.Args, strings.Fields(patterns)...)
	list.Env = append(os.Environ(), "GOOS="+system, "GOARCH="+arch, "CGO_ENABLED=0")
	list.Stderr = os.Stderr
	output, err := list.Output()
	if err != nil {
		return fmt.Errorf("go list: %w", err)
	}
	checked := map[string]*types.Package{"unsafe": types.Unsafe}
	// A package is listed after all that it imports.
	for packages := json.NewDecoder(bytes.NewReader(output)); packages.More(); {
		var p listed
		if err := packages.Decode(&p); err != nil {
			return err
		}
		if p.ImportPath == "unsafe" || strings.HasSuffix(p.ImportPath, ".test") { // a test's main is generated
			continue
		}
		if checked[p.ImportPath], err = check(p, arch, checked); err != nil {
			return err
		}
	}
	return nil
}

func check(p listed, arch string, checked map[string]*types.Package) (*types.Package, error) {
	var files []*ast.File
	for _, name := range p.GoFiles {
		name = filepath.Join(p.Dir, name)
		if parsed[name] == nil {
			file, err := parser.ParseFile(positions, name, nil, parser.SkipObjectResolution)
			if err != nil {
				return nil, err
			}
			parsed[name] = file
		}
		files = append(files, parsed[name])
	}
	var faults []error
	config := types.Config{
		IgnoreFuncBodies: p.Standard,
		Importer:         importer{p.ImportMap, checked},
		Sizes:            types.SizesFor("gc", arch),
		Error:            func(err error) { faults = append(faults, err) },
	}
	path, _, _ := strings.Cut(p.ImportPath, " ") // a test's variant has the test's name in brackets
	result, _ := config.Check(path, positions, files, nil)
	return result, errors.Join(faults...)
}

type importer struct {
	renamed map[string]string
	checked map[string]*types.Package
}

func (i importer) Import(path string) (*types.Package, error) {
	if name, ok := i.renamed[path]; ok {
		path = name
	}
	if i.checked[path] == nil {
		return nil, errors.New("go list did not list it")
	}
	return i.checked[path], nil
}

package nccl

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
)

// turnedOn says where one of NCCL's variables was set to 1, or gives "". NCCL cannot be
// asked: it reads its files into C's environment, and only once a join has begun.
func turnedOn(v version, name string) (where string) {
	value, found := os.LookupEnv(name)
	where = "the environment"
	if !found {
		for _, path := range confFiles(v) {
			if value, found = lookupIn(path, name); found {
				where = strconv.Quote(path)
				break
			}
		}
	}
	var number int64 // Like NCCL, Sscan takes any base and ignores what follows.
	if _, err := fmt.Sscan(value, &number); err != nil || number != 1 {
		return ""
	}
	return where
}

// confFiles lists NCCL's files. The first to name a variable decides it.
func confFiles(v version) (paths []string) {
	const own, system = ".nccl.conf", "/etc/nccl.conf"
	if v >= readsConfFile {
		if path := os.Getenv("NCCL_CONF_FILE"); path != "" {
			return []string{path, system}
		}
		// Some of these releases go by HOME, and the rest by the account.
		if home := os.Getenv("HOME"); home != "" {
			paths = append(paths, filepath.Join(home, own))
		}
	}
	if me, err := user.Current(); err == nil {
		paths = append(paths, filepath.Join(me.HomeDir, own))
	}
	return append(paths, system)
}

// lookupIn leaves a pipe alone, since reading one could wait, and would take NCCL's input.
func lookupIn(path, name string) (value string, found bool) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return "", false
	}
	text, _ := os.ReadFile(path) // NCCL passes over a file that it cannot read.
	for line := range strings.Lines(string(text)) {
		if value, found = strings.CutPrefix(line, name+"="); found {
			return value, true
		}
	}
	return "", false
}

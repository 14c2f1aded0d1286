// Package project has the tests of the repository as a whole: its import graph, its
// exported API, its manual and its planted bugs.
package project

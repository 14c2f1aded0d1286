// Package project has the tests of the repository as a whole: its import graph, its
// exported API and its manual.
package project

// Package nft puts a node's Service routes and its masquerading into nftables.
//
// Each address family has a table named proa. A verdict map leads from a
// frontend to the chain pick-N, which all routes with N backends share. That
// chain draws a number below N and finds the backend in a second map, by
// frontend and number. So a packet costs two lookups however many Services
// there are, and a change of endpoints is a change of map elements. Only a route
// with session affinity has a chain of its own.
package nft

package apiserver

func (s *Server) serveOpenAPI() {}
